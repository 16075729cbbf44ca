"""All that the model of unwanted reads assumes; `docs/contamination.md` gives the reasons."""

# Cross-talk: the share of a library that came from the others, as a median and a log-scale s.d.
CROSS_TALK = 5e-4, 1.5
# The most of a library that cross-talk brings. A control that holds more has had a spill.
MOST_CROSS_TALK = 0.02
# The scale of its log-logistic scatter, likewise.
BURSTS = 0.5, 0.4
# Denoising drops the rarest reads, so a zero shows no more than that a share is below this.
DETECTION = 5e-5
