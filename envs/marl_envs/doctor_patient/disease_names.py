"""Model-written tables for judging a diagnosis. They are a game's vocabulary, and not a medical terminology."""

# A name, then others for the same disease. A name joined by `_` is one word: "pulmonary hypertension" is no
# more exact kind of "hypertension".
NAMES = """
myocardial infarction | heart attack | mi | ami
stroke | cerebrovascular accident | cva
transient ischemic attack | tia | mini stroke
heart failure | chf
atrial fibrillation | afib | a fib | af
hypertension | high blood pressure | htn
hypotension | low blood pressure
pulmonary_hypertension
portal_hypertension
intracranial_hypertension | pseudotumor cerebri
heat_stroke | heatstroke | sunstroke
deep vein thrombosis | deep venous thrombosis | dvt
pulmonary embolism | pulmonary embolus | pe
coronary artery disease | coronary heart disease | ischemic heart disease | cad
angina | angina pectoris
atrial septal defect | asd
ventricular septal defect | vsd
patent ductus arteriosus | pda
abdominal aortic aneurysm | aaa
syncope | fainting
influenza | flu
hemophilus_influenzae | h influenzae
cold | common cold | upper respiratory tract infection | upper respiratory infection | urti | uri
cold_sore | herpes labialis | oral herpes
covid | covid 19 | coronavirus disease
tuberculosis | tb
pertussis | whooping cough
pneumothorax | collapsed lung
chronic obstructive pulmonary disease | copd
acute respiratory distress syndrome | ards
sinusitis | rhinosinusitis | sinus infection
allergic rhinitis | hay fever | hayfever
streptococcal pharyngitis | strep throat | strep pharyngitis
otitis media | middle ear infection
otitis externa | swimmer ear | outer ear infection
conjunctivitis | pink eye | pinkeye
epistaxis | nosebleed
benign paroxysmal positional vertigo | benign positional vertigo | bppv
gastroenteritis | stomach flu | stomach bug | gastritis and enteritis
gastroesophageal reflux | gastroesophageal reflux disease | gastro esophageal reflux | gerd | gord | acid reflux
irritable bowel syndrome | ibs
inflammatory bowel disease | ibd
celiac disease | celiac sprue
hemorrhoids | piles
cholelithiasis | gallstones | gallstone
disc herniation | herniated disc | slipped disc | prolapsed disc | disc prolapse
difficile | clostridium difficile | clostridioides difficile | c difficile | c diff
difficile colitis | pseudomembranous colitis | difficile infection
primary sclerosing cholangitis | psc
kidney stone | kidney stones | renal stones | renal calculi | renal calculus | nephrolithiasis | urolithiasis
urinary tract infection | uti
cystitis | bladder infection
interstitial_cystitis | bladder pain syndrome | painful bladder syndrome
pyelonephritis | kidney infection
acute kidney injury | acute renal failure | acute kidney failure | aki
chronic kidney disease | chronic renal failure | chronic kidney failure | ckd
membranous nephropathy | membranous glomerulonephritis
benign prostatic hyperplasia | enlarged prostate | bph
pelvic inflammatory disease | pid
polycystic ovary syndrome | polycystic ovarian syndrome | pcos
leiomyoma | fibroids | fibroid
miscarriage | spontaneous abortion
diabetes | diabetes mellitus | dm
diabetes_insipidus
type 1 diabetes | t1dm | t1d
type 2 diabetes | t2dm | t2d
diabetic ketoacidosis | dka
hypoglycemia | low blood sugar
hypothyroidism | underactive thyroid
hyperthyroidism | overactive thyroid
addison disease | primary adrenal insufficiency
cushing_syndrome | hypercortisolism | cushing
cushing_disease
scurvy | vitamin c deficiency
systemic lupus | systemic lupus erythematosus | sle
rheumatoid arthritis | ra
osteoarthritis | degenerative joint disease | osteoarthrosis | oa
reactive arthritis | reiter syndrome
gout | gouty arthritis
giant cell arteritis | temporal arteritis
granulomatosis with polyangiitis | wegener granulomatosis
adhesive capsulitis | frozen shoulder
lateral epicondylitis | tennis elbow
fracture | broken
multiple sclerosis | ms
amyotrophic lateral sclerosis | lou gehrig disease | als
guillain barre syndrome | gbs
alzheimer disease | alzheimer dementia
progressive multifocal leukoencephalopathy | pml
complex partial seizure | focal impaired awareness seizure
vestibular schwannoma | acoustic neuroma
migraine | migraine headache
down syndrome | trisomy 21
depression | major depressive disorder | depressive disorder | mdd
dysthymia | persistent depressive disorder
generalized anxiety disorder | gad
obsessive compulsive disorder | ocd
posttraumatic stress disorder | post traumatic stress disorder | ptsd
attention deficit hyperactivity disorder | adhd
neuroleptic malignant syndrome | nms
varicella | chickenpox | chicken pox
zoster | herpes zoster | varicella zoster | shingles
measles | rubeola
rubella | german measles
roseola | roseola infantum | exanthem subitum | sixth disease
erythema infectiosum | fifth disease | slapped cheek syndrome
mononucleosis | infectious mononucleosis | glandular fever | mono
leprosy | hansen disease
hiv | human immunodeficiency virus
cytomegalovirus | cmv
eczema | atopic dermatitis | eczematous dermatitis
urticaria | hives
acne | acne vulgaris
tinea corporis | ringworm
tinea pedis | athlete foot
tinea versicolor | pityriasis versicolor
wart | verruca vulgaris
actinic keratosis | solar keratosis
epidermoid cyst | epidermal inclusion cyst | epidermal cyst
stevens johnson syndrome | steven johnson syndrome | sjs
bed bug | bedbug
melanoma | malignant melanoma
basal cell carcinoma | bcc
squamous cell carcinoma | scc
hepatocellular carcinoma | hcc
osteoclastoma | giant cell tumor of bone | giant cell tumor
myeloma | multiple myeloma
acute myeloid leukemia | aml
chronic myeloid leukemia | cml
chronic lymphocytic leukemia | cll
diffuse large b cell lymphoma | dlbcl
essential thrombocythemia | essential thrombocytosis
immune thrombocytopenia | immune thrombocytopenic purpura | idiopathic thrombocytopenic purpura | itp
sickle cell disease | sickle cell anemia
anaphylaxis | anaphylactic shock | anaphylactic reaction
"""

# A word, then others that mean the same.
WORDS = """
kidney renal
liver hepatic
lung pulmonary
heart cardiac
stomach gastric
brain cerebral
skin cutaneous
pancreas pancreatic
aorta aortic
uterus uterine
ovary ovarian
testis testicle testicular
colon colonic colorectal
prostate prostatic
esophagus esophageal
duodenum duodenal
bowel intestine intestinal
vein venous
apex apical
tumor neoplasm
cancer malignancy
myeloid myelogenous myelocytic myeloblastic
lymphocytic lymphoblastic lymphoid
hemorrhage bleed bleeding
intoxication toxicity poisoning overdose
disc disk
neonatal newborn
1 i one
2 ii two
3 iii three
4 iv four
"""

BROADER = {
    "adenocarcinoma": "carcinoma cancer tumor",
    "carcinoma": "cancer tumor",
    "cancer": "tumor",
    "stemi": "myocardial infarction",
    "nstemi": "myocardial infarction",
    "gastroenteritis": "enteritis",
}
"""A word on the left also says those on the right."""

GENERIC = "disease syndrome disorder infection virus illness condition"
"""Words that name no disease, and that a name such as "Parkinson's disease" can do without."""

DEGREES = """acute subacute chronic active mild moderate severe early late advanced recurrent uncomplicated idiopathic
iatrogenic left right bilateral sided"""
"""Words that an answer may leave out, though it may not contradict them."""

ORGANS = """kidney liver lung heart stomach brain skin pancreas aorta uterus ovary testis colon prostate esophagus
duodenum bowel breast bladder thyroid bone blood eye ear nose throat chest spine hip knee shoulder ankle wrist elbow
hand foot arm leg neck face back head"""

# Within a line, words exclude each other.
RIVALS = """
acute subacute chronic
left right bilateral
mild moderate severe
primary secondary tertiary
benign malignant
viral bacterial fungal parasitic allergic
anterior posterior
upper lower
medial lateral
stable unstable
ischemic hemorrhagic
systolic diastolic
congenital acquired
myeloid lymphocytic
small large
1 2 3 4
a b c d e
"""

DISEASE_ENDINGS = (
    "itis", "oma", "osis", "iasis", "emia", "pathy", "algia", "penia", "plasia", "trophy", "rrhea", "ism", "phrenia",
    "thorax", "ectasis", "lepsy", "philia", "tension",
)  # fmt: skip
DISEASES = """asthma gout cold influenza covid pneumonia constipation cancer tumor ulcer diabetes migraine stroke
lupus eczema acne measles mumps rubella varicella zoster malaria sepsis syphilis herpes hiv leprosy scurvy rickets
pellagra angina infarction embolism failure fracture hernia depression anxiety dementia seizure syncope vertigo
hemorrhoids pertussis croup anaphylaxis urticaria vitiligo rosacea scabies impetigo reflux allergy abscess cyst
aneurysm dystonia akathisia myasthenia pemphigus roseola jaundice syndrome disorder"""
"""With `DISEASE_ENDINGS`, the words that start a second diagnosis and so are no added detail."""
