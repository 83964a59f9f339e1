"""Model-written ways to ask for each of DDXPlus's evidences, and the other names of its conditions."""

# code: a short name, which is asked as "Any ...?", then other ways to ask.
WORDINGS = """
E_91: fever | running a high temperature | feeling feverish or hot | raised temperature | is your temperature up
E_55: pain site | where does it hurt | where is it sore | where exactly is the pain located \
| which part of your body hurts \
| chest pain | a headache | headaches | does your head hurt | belly or stomach pain | back pain | ear pain | leg pain \
| neck pain | joint pain | arm or shoulder pain | groin pain | pain in the face or sinuses
E_53: pain | is there any pain | are you in pain | does anything hurt | hurting or aching anywhere
E_57: spreading pain | does the pain move or travel anywhere else | where does the pain spread to \
| does the pain go down your arm or into your back
E_54: kind of pain | what does the pain feel like | describe the pain | is the pain sharp, dull or burning
E_59: speed of pain onset out of 10 | did the pain come on suddenly or gradually | how quickly did the pain start
E_56: pain strength out of 10 | how bad is the pain | rate the pain on a scale of 1 to 10 | is the pain severe \
| how much does it hurt
E_58: pain precision out of 10 | can you pinpoint the pain | is the pain in one spot or spread out
E_159: fainting | passed out or blacked out | collapsed or been unconscious
E_133: rash site | where is the rash | where on your skin are the lesions or spots
E_129: rash | broken out in spots or hives | skin changes or problems | spots, sores or red patches on the skin \
| skin lesions
E_130: rash color | what colour are the spots or lesions | is the rash red or pink
E_134: rash pain out of 10 | does the rash hurt | how painful are the lesions
E_132: rash swelling out of 10 | is the rash raised or puffy | are the lesions swollen
E_136: rash itch out of 10 | is the rash itchy | how bad is the itch | does your skin itch | do you scratch it
E_135: lesions over 1 cm | are the spots bigger than a centimetre across | how big are the lesions
E_131: peeling lesions | is the rash flaking or peeling | does the skin peel or scale
E_154: pale skin | looking paler than normal | pallor | lost colour or look washed out
E_155: palpitations | heart racing or pounding | heart fluttering or skipping beats | a fast heartbeat
E_210: vomiting of blood | blood in your vomit | vomit that looks like coffee grounds
E_140: black stools | dark, tarry bowel movements | melena
E_51: diarrhea | loose or watery stools | more frequent bowel movements | runny poo | the runs
E_75: choking feeling | feeling suffocated or smothered | a sense of being choked
E_89: fatigue | feeling tired all the time | waking up unrefreshed | exhausted or low on energy | worn out
E_114: irritability | mood swings | short-tempered, grumpy, moody or easily annoyed | mood changes
E_82: near fainting | feeling you might pass out | so dizzy that you nearly faint | feeling faint
E_148: nausea | feeling sick to your stomach | queasy or about to throw up | the urge to vomit | nausea or vomiting
E_94: chills | the shivers | shivering or shaking with cold | rigors | feeling chilled
E_220: pain on deep breaths | does it hurt to take a deep breath | pain worse when you inhale | pleuritic pain
E_161: early fullness | filling up after a few bites | getting full quickly when eating | early satiety
E_179: blood in the stool | rectal bleeding | bright red blood in the toilet or when you wipe
E_162: weight loss | lost weight without trying or meaning to | unexplained or unintentional weight loss \
| getting thinner or dropping pounds
E_173: heartburn | burning that rises from the stomach to the throat | a sour or acid taste in your mouth \
| acid coming up
E_33: relief on leaning forward | does bending forward ease the pain | pain better when sitting forward
E_218: worsening with exertion | worse with exercise and better with rest | does exerting yourself bring it on \
| does resting relieve the symptoms
E_93: numb feet | pins and needles in your feet or toes | tingling feet
E_66: shortness of breath | trouble breathing | breathless | hard to catch your breath | struggling to get enough air
E_163: vaginal discharge | unusual fluid from the vagina
E_30: bloating | a swollen or distended belly | stomach feels blown up
E_127: watery eyes | eyes tearing or streaming | eyes watering a lot
E_181: runny or blocked nose | a runny nose | is your nose running | a stuffy nose | feeling congested \
| nose dripping or stuffed up
E_88: disabling tiredness | too exhausted to get out of bed | fatigue that stops your normal daily routine
E_43: seizures | a fit or convulsions | blacked out with jerking or shaking | blank staring spells
E_156: one-sided face weakness | facial droop | half of your face drooping or paralysed
E_144: muscle aches | body aches | aching all over | sore muscles | myalgia
E_216: pain on movement | does moving around make it hurt more | pain worse when you move
E_201: cough | been coughing
E_217: worsening when lying down | worse lying flat and better sitting upright | does sitting up help
E_215: worsening after meals | worse following a meal | does eating make it worse | does food trigger the symptoms
E_64: breathlessness on slight effort | winded by light activity | short of breath walking a few steps \
| out of breath on exertion
E_96: weight gain | put on weight | getting heavier | has your weight gone up
E_16: anxiety | feeling nervous, worried or on edge
E_50: sweating | sweating more than usual | heavy or excessive sweats | perspiring a lot | drenched in sweat
E_97: sore throat | does your throat hurt | a scratchy or raw throat
E_9: swollen glands | enlarged or tender lymph nodes | lumps in your neck, armpits or groin
E_76: dizziness | feeling a bit lightheaded | mildly woozy or unsteady
E_102: visit for blood pressure | are you here today because of high blood pressure \
| did a high blood pressure reading bring you in
E_65: trouble swallowing | food getting stuck in your throat | does it hurt to swallow | dysphagia \
| hard to get food down
E_74: red eyes | bloodshot or pink eyes
E_205: locked jaw | trouble opening your mouth wide | does it hurt to open your mouth
E_63: trouble speaking | slurred speech | hard to pronounce or get words out
E_128: brief choking spells | a short episode when you could not breathe or talk | throat closing for a moment
E_190: drooling | dribbling | excess saliva | salivating more than normal
E_39: confusion | feeling muddled or disoriented | trouble thinking clearly or knowing where you are
E_212: hoarse voice | has your voice changed | a raspy or husky voice | lost your voice | hoarseness
E_206: mouth ulcers | sores inside your mouth | canker sores
E_52: double vision | seeing double | seeing two of things | diplopia
E_203: coughing fits | violent bouts or attacks of coughing | uncontrollable coughing spells
E_38: jaw pain or weakness | does your jaw ache | jaw tired or weak when chewing
E_172: drooping eyelids | trouble keeping your eyes open | heavy eyelids that are hard to lift | ptosis
E_84: weakness of both arms or legs | are both legs weak | are both arms weak | limbs weak on both sides
E_90: weakness that grows with tiredness | muscles weaker when tired or stressed | weakness worse as the day goes on
E_211: repeated vomiting | been throwing up | vomited more than once | retching again and again
E_166: vomiting after coughing | does coughing make you throw up | cough until you are sick
E_112: wheeze on breathing in | a wheeze as you breathe in | noisy breathing after coughing | wheezing when you inhale
E_178: unusual bleeding or bruising | bruising easily | bleeding more easily than normal | unexplained bruises
E_152: swelling site | where is the swelling | which part is swollen | swollen legs, ankles or feet \
| swollen face or lips
E_151: swelling | is any part of your body swollen or puffy | edema
E_45: coughing up of blood | blood in your phlegm or sputum | blood when you cough | hemoptysis
E_194: stridor | a high-pitched noise when you inhale | a squeaking or whistling sound as you breathe in
E_83: weak face or eye muscles | does your face feel weak | facial weakness
E_157: tingling limbs and mouth | numbness around the lips and in the hands and feet \
| pins and needles in all four limbs
E_176: limb or face paralysis, ever | weakness in an arm or leg | ever been paralysed | lost strength in a limb
E_42: contact with an allergen | exposed to something you are allergic to | eaten anything you are allergic to
E_214: wheezing | whistling in the chest as you breathe out | wheezy on exhaling
E_150: passing of stool or gas | can you still pass wind | had a bowel movement since it got worse
E_32: poor appetite | less hungry than usual | lost your appetite | eating less | off your food | appetite gone down
E_221: worsening on straining | does coughing or lifting make the pain worse | worse when you strain or bear down
E_202: whoop after coughing | a whooping sound when you cough
E_219: worsening at night | are the symptoms worse at night | does it bother you more overnight
E_196: recent surgery | an operation in the past few weeks | operated on this month
E_170: itchy eyes | do your eyes itch badly
E_77: colored phlegm | coughing up yellow or green mucus | more sputum than normal | a productive or wet cough \
| bringing up phlegm | does the cough bring anything up
E_13: worsening with ever less effort | does it take less and less activity to bring on the symptoms \
| getting steadily worse over two weeks
E_14: chest pain at rest | does your chest hurt when sitting still or resting
E_169: itchy nose or throat | a tickle in the nose or back of the throat | does your nose itch
E_177: numbness or tingling | pins and needles anywhere | lost feeling in any part of your body
E_175: general malaise | feeling generally unwell | run down or off overall
E_174: loss of weight or appetite | weight dropped or gone off your food
E_145: heavy periods | long or prolonged periods | heavy menstrual bleeding
E_92: flushing | face suddenly went red | flushed cheeks
E_192: neck spasm | a stiff neck | trouble turning your head
E_188: pale stools and dark urine | light or clay-coloured poo with dark pee
E_164: very irregular heartbeat | an erratic or chaotic heart rhythm | an uneven or irregular pulse
E_193: muscle spasms | muscles twitching, cramping or clenching | involuntary muscle contractions
E_168: protruding tongue | does your tongue stick out on its own | trouble controlling your tongue
E_180: uncontrolled eye movements | eyes rolling or moving on their own | trouble controlling where you look
E_67: waking short of breath | wake up at night gasping for air | choking that wakes you from sleep
E_78: heavy drinking | drink heavily | excessive drinking | alcohol abuse | alcoholic or dependent on alcohol \
| a drinking problem
E_146: new blood thinners | on apixaban, rivaroxaban or dabigatran | taking an anticoagulant
E_171: detached feeling | feeling unreal or outside your body | disconnected from yourself or the world
E_111: fear of dying | thought you were going to die | a sense of impending doom
E_182: yellow or green nasal mucus | thick coloured snot | discoloured discharge from the nose
E_103: loss of smell | trouble smelling things | is your sense of smell gone or reduced | anosmia
E_23: breathing pauses in sleep | stop breathing while sleeping
E_105: past heart attack or angina | a previous heart attack or myocardial infarction | coronary artery disease | angina
E_108: poor circulation | bad blood flow | blood not circulating well | peripheral vascular disease \
| circulation problems
E_104: high blood pressure | hypertension | on blood pressure pills
E_79: smoking | are you a smoker | do you use tobacco
E_71: high cholesterol | raised or elevated cholesterol or lipids | on a statin
E_41: sick contacts | been around anyone who is ill | anyone near you with the same symptoms \
| anyone at home or work sick
E_100: hormone use | on hormone therapy or replacement | taking estrogen or the contraceptive pill
E_69: diabetes | are you diabetic | high blood sugar
E_167: pregnancy | could you be pregnant | any chance you are expecting a baby
E_115: unprotected sex with several partners | sex without a condom with multiple people
E_70: obesity | are you overweight or obese | carrying a lot of extra weight
E_10: anti-inflammatory use | taking ibuprofen, naproxen or Advil | NSAIDs
E_165: collapsed lung in the family | a relative who had a pneumothorax
E_8: dialysis | on a kidney machine | hemodialysis treatment
E_25: cluster headaches in the family | a relative with cluster headaches
E_184: vasodilator use | on nitroglycerin or nitrates | drugs that widen the blood vessels
E_185: past head injury | ever hit your head or had a concussion | a blow to the head
E_99: migraine in you or the family | do you get migraines | do migraines run in your family
E_107: past stroke | a previous stroke or CVA
E_226: tendency to allergies | prone to allergies | do you have allergies | hay fever or seasonal allergies
E_62: stimulant use | use cocaine or amphetamines | take stimulants
E_49: daycare contact | go to nursery or childcare | work at a daycare or preschool
E_95: Parkinson's disease | diagnosed with Parkinson's
E_204: recent travel abroad | been overseas or to another country | travelled anywhere | a foreign trip
E_37: metastatic cancer | a cancer that has spread to other organs | metastases
E_153: osteoporosis treatment | osteoporosis | medication for thin or brittle bones
E_124: asthma | are you asthmatic | ever used an inhaler or puffer
E_98: hiatal hernia | a hiatus hernia
E_116: recent cold | caught a cold in the past fortnight | a head cold or the sniffles lately
E_48: crowded home | live with four or more people | a large household
E_2: HIV infection | HIV positive | living with HIV or AIDS
E_227: weak immune system | immunocompromised | immunity suppressed or weakened
E_61: drug injection | do you inject drugs | IV drug use | shoot up with needles
E_47: Crohn's disease or colitis | inflammatory bowel disease | IBD | ulcerative colitis | Crohn's
E_27: past sexual infection | an STI, STD or venereal disease | chlamydia, gonorrhea or syphilis \
| a sexually transmitted disease
E_143: regular exercise | work out several times a week | physically active most days
E_191: past smoking | did you use to smoke | an ex-smoker | quit or given up smoking
E_208: underweight | too thin for your height | a low BMI
E_126: cirrhosis | a scarred liver
E_189: sex with an HIV-positive partner | slept with someone who has HIV
E_7: poor diet | eating badly or unhealthily | poor nutrition
E_24: past anemia | ever been anemic | low iron or a low blood count
E_26: anemia in the family | a relative who is anemic
E_113: chronic kidney failure | chronic kidney disease | renal failure | failing kidneys
E_160: premature or hard birth | born early or preterm | problems at your birth or delivery
E_28: myasthenia in the family | a relative with myasthenia gravis
E_20: rheumatoid arthritis | diagnosed with RA
E_80: depression | ever been depressed or treated for it
E_40: contact with pertussis | exposed to someone with whooping cough
E_0: recent viral infection | a virus or viral illness lately | a recent bug or flu
E_1: antibiotics for the ear | taken antibiotic pills for an infected ear
E_34: active cancer | do you have cancer | being treated for cancer or a tumour
E_209: up-to-date vaccines | had all your shots or jabs | fully vaccinated | immunizations current
E_139: heart defect | a congenital heart problem | born with a heart abnormality or a hole in the heart
E_19: overactive thyroid | hyperthyroidism | too much thyroid hormone
E_31: severe COPD | advanced or serious COPD or emphysema
E_22: heart valve problem | a leaky or narrowed valve | valvular heart disease
E_60: energy drinks | drink Red Bull or Monster often
E_35: coffee or tea habit | drink coffee every day | a tea drinker | regular caffeine
E_213: decongestant use | taken Sudafed or pseudoephedrine | cold medicines with stimulants
E_12: severe food allergy | seriously allergic to any foods | food allergies
E_44: steroid use | on prednisone or cortisone tablets | taking steroids
E_4: croup in you or the family | ever had croup | a relative who had croup
E_81: chronic anxiety | an anxiety disorder | long-standing or ongoing anxiety
E_109: past leg clot | a DVT | a blood clot in a deep vein | a history of blood clots
E_110: recent immobility | bedridden or on bed rest for several days | immobilised lately | laid up in bed
E_17: Asian descent | an Asian background, ancestry or heritage | are you Asian
E_18: cystic fibrosis | diagnosed with CF
E_118: past pneumonia | pneumonia before | a previous lung infection
E_123: COPD | emphysema or chronic bronchitis | chronic obstructive lung disease
E_207: city home | live in a large city or urban area
E_86: allergies in the family | a relative with hay fever or eczema
E_87: asthma in the family | a relative who is asthmatic
E_141: first period before 12 | did your periods start early | menstruating before age twelve
E_11: long breastfeeding | nursed a baby for over nine months
E_186: sleep apnea | use a CPAP machine | sleep apnoea
E_106: heart failure | a weak heart that pumps poorly | congestive heart failure or CHF
E_158: hormone disorder | an endocrine or glandular condition | a hormonal imbalance or problem
E_187: tuna or Swiss cheese eaten | ate mackerel, tuna or other dark fish before the reaction | eaten fish beforehand
E_6: chronic pancreatitis | long-term inflammation of the pancreas
E_125: known reflux | diagnosed with GERD or acid reflux | reflux disease
E_21: past collapsed lung | a pneumothorax before | has your lung ever collapsed
E_222: secondhand smoke | do people smoke around you | live with a smoker | passive smoking
E_15: recent antipsychotics | started haloperidol, risperidone or another neuroleptic this week \
| medication for psychosis
E_147: recent sedative injection | given a shot or drip in hospital for nausea or agitation
E_137: lymph node removal | had lymph nodes or glands taken out
E_149: calcium blocker use | on amlodipine, diltiazem or verapamil
E_197: protein-losing kidneys | nephrotic syndrome | kidneys that lose protein | protein in your urine
E_3: past pericarditis | inflammation of the sac or lining around the heart
E_29: mental illness in the family | a relative with a psychiatric disorder or mental health problems
E_225: early heart disease in the family | a relative with heart problems at a young age \
| a family history of heart disease | a parent or sibling who had a heart attack before fifty
E_73: contact with Ebola | exposed to or near someone with Ebola
E_138: fibromyalgia | diagnosed with fibromyalgia
E_101: hospital stay for asthma | admitted to hospital with asthma in the last twelve months
E_46: repeated asthma attacks | asthma flared up at least twice this year | several asthma attacks
E_119: chronic sinusitis | long-term or recurring sinus infections | ongoing sinus problems
E_72: COPD flare-ups | COPD exacerbations in the last twelve months
E_198: farm work | are you a farmer | an agricultural job
E_200: mining work | are you a miner | a job in a mine
E_199: construction work | are you a builder | a job on building sites
E_121: deviated septum | a crooked wall between the nostrils
E_120: nasal polyps | growths inside your nose
E_142: asthma in your mother | is your mum or mom asthmatic
E_195: suburban home | live in a suburb or on the outskirts of town
E_183: rural home | live in the countryside or a village
E_224: lung cancer in the family | a relative who had lung cancer
E_223: pancreatic cancer in the family | a relative who had cancer of the pancreas
E_5: past fluid in the lungs | pulmonary edema before | water on the lungs
"""

# The release lists overlapping evidences apart. A patient with one on the right does not deny the one on the left.
OVERLAPS = """
E_201: E_77 E_203 E_45 E_202 E_166
E_76: E_82
E_82: E_76
E_89: E_88 E_175
E_32: E_161 E_174
E_161: E_32
E_162: E_174
E_174: E_162 E_32
E_66: E_64 E_67
E_214: E_112
E_177: E_93 E_157
E_176: E_84 E_156
E_83: E_156
E_155: E_164
E_148: E_211
E_211: E_210 E_166
E_159: E_43
E_144: E_175
E_16: E_81
E_123: E_31 E_72
E_124: E_46 E_101
E_87: E_142
E_34: E_37
E_226: E_12
E_0: E_116
"""

MEDICINES = "E_146 E_100 E_10 E_184 E_153 E_1 E_213 E_44 E_15 E_149"
"""The evidences that an open question about medication draws on."""

SYNONYMS = {
    "URTI": ("upper respiratory tract infection", "upper respiratory infection", "common cold"),
    "GERD": ("gastroesophageal reflux disease", "acid reflux"),
    "PSVT": ("paroxysmal supraventricular tachycardia", "supraventricular tachycardia", "SVT"),
    "SLE": ("systemic lupus erythematosus", "lupus"),
    "Influenza": ("flu",),
    "Larygospasm": ("laryngospasm",),
    "Boerhaave": ("Boerhaave syndrome",),
    "Chagas": ("Chagas disease",),
    "Ebola": ("Ebola virus disease",),
    "Whooping cough": ("pertussis",),
    "Acute dystonic reactions": ("acute dystonia",),
    "Scombroid food poisoning": ("scombroid poisoning", "scombroid"),
    "HIV (initial infection)": ("HIV", "HIV infection"),
    "Possible NSTEMI / STEMI": ("NSTEMI", "STEMI", "myocardial infarction", "heart attack"),
    "Bronchospasm / acute asthma exacerbation": ("bronchospasm", "asthma exacerbation", "asthma"),
    "Acute COPD exacerbation / infection": ("COPD exacerbation", "COPD"),
    "Pulmonary neoplasm": ("lung cancer",),
    "Pancreatic neoplasm": ("pancreatic cancer",),
}
