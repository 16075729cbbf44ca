# %% [markdown]
# # Calibrate a plate
#
# Name your files in the cell below and run the notebook, or give them to papermill with `-p`.
# With no `counts`, it runs on a bundled simulated plate. Each parameter is the flag of
# `biascal calibrate` with the same name.

# %% tags=["parameters"]
counts = None  # your table of reads or percentages
nominal = None  # the controls' compositions; or give `standard` and `controls`
standard = None  # such as "zymo-d6300-16s"
controls = None  # such as "mock-1,mock-2"
nominal_error = None  # log-scale s.d.; 0.15 with `standard`, else 0
spike_in = False  # the controls also hold unknown other taxa
samples = None  # your sample sheet
batch = None  # its column for the plate, run or protocol
blanks = None  # such as "blank-1,blank-2"
biomass = None  # its column for the amount of input
taxonomy = None
rank = None
exclude = None
name_map = None
orientation = None
table = None
decimal = None
calibration = None  # a saved calibration.json, to apply instead of fitting
method = None
level = 0.95
seed = 20261018
jobs = 1
scheduler = None
output = None  # a folder for the command's files and report; None writes nothing

# %%
import biascal
from biascal.io.example import example_plate
from biascal.plate.options import PlateOptions
from biascal.plots import plate as plots
from biascal.report import show

options = {name: globals()[name] for name in ("counts", *PlateOptions.__annotations__)}
if counts is None:
    if any(options[name] is not None for name in ("nominal", "standard", "samples", "calibration")):
        raise biascal.InputError("Set `counts` too, or leave every file out to run the example.")
    options |= example_plate()
    show.say("**These data are simulated.** Set `counts` to use your own.")
result = biascal.calibrate(**options)
show.say("{summary} {guarantee}", summary=result.summary(), guarantee=result.guarantee)

# %% [markdown]
# ## Can the controls be trusted?
#
# A control that fails is left out. One that warns stays in, and widens the intervals.

# %%
show.table(result.controls, caption="The verdict on each control and blank.")
for notice in result.notices:
    show.say("- {notice}", notice=notice)

# %% [markdown]
# ## What is the bias?
#
# A taxon with efficiency 2 yields twice as many reads for its amount as the average measured one.

# %%
show.figure(plots.efficiencies(result.bias), "Efficiencies, with intervals.")

# %% [markdown]
# ## Does calibration help?
#
# Each control is predicted by a fit that has not seen it.

# %%
if checked := result.held_out:
    show.table(checked.validation, caption="Held-out controls.", digits=2)
    show.figure(plots.before_and_after(checked.predictions), "Members of controls.")
    show.say("{findings}", findings=" ".join(checked.findings))

# %% [markdown]
# ## The calibrated samples
#
# `result.wide` holds the estimates, and `result.calibrated` every interval. The `panel_` columns
# leave out the taxa that no control holds, and are much tighter where those are many.

# %%
if len(result.samples):
    first = result.calibrated[result.calibrated["sample"] == result.samples["sample"][0]]
    show.figure(plots.one_sample(first), "The abundant taxa of the first sample.")
    show.figure(plots.measured_share(result.samples), "Each sample's measured share.")

# %%
if output:
    result.save(str(output))
    show.say("The tables and `report.html` are in {folder}.", folder=str(output))
