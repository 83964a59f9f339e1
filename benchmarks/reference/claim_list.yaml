# The papers' claims. Each is a difference that is paired by seed, on cells of `marl bench core` or of claims.yaml.
#
#   environment  The name that the cells' recipe gives it.
#   method       The method that the claim is about.
#   rival        The method that it is compared with. With none, it is the method's own warm start.
#   measure      final (the default), area, turns, set:NAME for success on another evaluation set,
#                mean:METRIC for a training metric's mean, or late:METRIC for its mean over the last three rollouts.
#   says         higher (the default), lower or same: what the claim says of the method's measure against the rival's.
#   reason       Why it is open. It is shown while the claim is undecided or not run.

RL beats the warm start alone: {environment: math, method: grpo}
1/T shortens episodes (turns):
  {environment: math, method: with-1-over-t, rival: without-1-over-t, measure: turns, says: lower,
   reason: "Any effect is small, and the margin of 0.05 turns is narrow."}
1/T lowers the reasoner's influence (nats):
  {environment: math, method: with-1-over-t, rival: without-1-over-t, measure: "late:reasoner/influence", says: lower}
Dr. MAMR beats ReMA: {environment: math, method: dr_mamr, rival: rema}
Dr. MAMR beats solo GRPO: {environment: research, method: dr_mamr, rival: solo}
Dropping 1/T helps: {environment: math, method: dr_mamr, rival: no-debias}
Influence helps: {environment: math, method: dr_mamr, rival: no-influence}
The restart reward helps: {environment: math, method: dr_mamr, rival: no-restart}
A similarity threshold of 0.8 changes little: {environment: math, method: dr_mamr, rival: threshold-0.8, says: same}
A similarity threshold of 0.95 changes little: {environment: math, method: dr_mamr, rival: threshold-0.95, says: same}
Top-K beats updating all, with K = 1: {environment: team, method: top-1, rival: joyagents}
Top-K beats updating all, with K = 2: {environment: team, method: top-2, rival: joyagents}
Memory helps: {environment: team, method: memory, rival: joyagents}
Co-training beats a frozen patient: {environment: doctor, method: mrlx, rival: frozen-patient}
Co-training beats a frozen browser: {environment: research, method: mrlx, rival: frozen-browser}
The research team beats a solo agent:
  {environment: research, method: grpo, rival: solo,
   reason: "The two have separate warm starts, which widens the interval."}
The team converges sooner: {environment: research, method: grpo, rival: solo, measure: area}
Training carries over to a tool that RL never saw:
  {environment: withheld-tool, method: withholding, measure: "set:withheld"}
