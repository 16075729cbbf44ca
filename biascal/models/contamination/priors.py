"""All that the model of unwanted reads assumes; `docs/contamination.md` gives the reasons."""

# Cross-talk: its share of a library, and the scale of its log-logistic scatter. Each is a median
# with a log-scale s.d. A control that holds more than the most has had a spill.
CROSS_TALK = 5e-4, 1.5
BURSTS = 0.5, 0.4
MOST_CROSS_TALK = 0.02

# Denoising drops the rarest reads, so a zero shows no more than that a share is below this.
DETECTION = 5e-5

# The share of a library's reagents in one contaminant, and of a specimen in one of its own taxa:
# a median with a log-scale s.d.
REAGENT_SIZE = 0.015, 1.2
OWN_SIZE = 0.002, 2.0

# The log-scale s.d. of that share between libraries, and how many libraries the prior is worth.
SCATTER = 0.7, 3

# The chance that a cell does not follow its taxon's law, as when a contaminant is real as well;
# and the range of logs over which it may then lie.
EXCEPTION = 0.05, 8.0

# The chance that a taxon is nothing but a reagent, before the samples speak: if a blank holds it
# beyond what leaked in; if only a mock does, or a leak explains it; and the least for any taxon.
REAGENT_ONLY = 0.8, 0.02, 0.001

# A leak is a few molecules: at least this many, and two for each taxon. Apart from their counting,
# it departs from its donor with this log-scale s.d.
LEAK_MOLECULES = 30
LEAK_SCATTER = 0.7

# The log likelihood ratio at which reads are put down to reagents, and not to a leak.
EVIDENCE = 3.0

# Shares below this count as absent when controls are first compared with samples.
RARE = 1e-3

# A blank needs this many reads to say anything.
FEWEST_READS = 100

# The share of a library at which its leaked reads are reported, and at which it is all but a leak.
LEAKED = 0.2, 0.8
