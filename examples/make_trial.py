"""Write the synthetic trial. Usage: `python examples/make_trial.py > examples/trial.csv`.

Y* = 0.8·treat + 1.5·pretest + a school effect + a site effect + logistic error, and a pupil passes if Y* > 0.4.
`level` cuts the same Y* at -1.2, 0.4 and 2.2.
"""

import numpy as np

PUPILS = 1200
SCHOOLS = 40
SITES = ["east", "north", "south", "west"]

random = np.random.default_rng(2)
school = np.repeat(np.arange(SCHOOLS), PUPILS // SCHOOLS)
site = school % len(SITES)
treat = random.permutation(PUPILS) % 2
pretest = random.standard_normal(PUPILS).round(2)
age = random.uniform(8, 12, PUPILS).round(1)
context = random.normal(0, 0.3, SCHOOLS)[school] + np.array([0, 0.3, -0.3, 0.1])[site]
latent = 0.8 * treat + 1.5 * pretest + context + random.logistic(size=PUPILS)
passed = np.where(latent > 0.4, "yes", "no")
level = np.array(["Below Basic", "Basic", "Proficient", "Advanced"])[np.digitize(latent, [-1.2, 0.4, 2.2])]

print("passed,treat,pretest,age,site,school,level")
for i in range(PUPILS):
    print(f"{passed[i]},{treat[i]},{pretest[i]},{age[i]},{SITES[site[i]]},S{school[i] + 1:02},{level[i]}")
