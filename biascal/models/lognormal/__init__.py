r"""The default method: one generative model for controls and samples.

Library :math:`l` holds mixture :math:`m`, whose share of taxon :math:`i` is :math:`p_{mi}`, and is
sequenced in run :math:`r`. Its expected reads :math:`\mu_{li}` are given by

.. math::
    \log\mu_{li} = a_l + \log p_{mi} + \beta_i + \delta_{ri} + \gamma_{mi}
                   + f_l\beta_i + \epsilon_{li}.

==================  ========================================================================
:math:`a_l`         the library's level, which only reflects its depth
:math:`\beta`       log efficiency, with a heavier tail towards zero efficiency
:math:`\delta`      the run's departure, with a scale of its own for each run
:math:`\gamma`      the mixture's effect, which includes any error in its label
:math:`f`           the library's factor: how much stronger or weaker its bias is
:math:`\epsilon`    noise, with a scale of its own for each run and library
==================  ========================================================================

Each effect follows Student's law, and each scale has a log-normal prior. The library's :math:`N`
reads come through a bottleneck of :math:`M` molecules, so a count is :math:`\psi` times a Poisson
variable of mean :math:`\mu/\psi`, where :math:`\psi = 1 + N/M`. A sample is a mixture and a library
of its own, and other sequences than the mock's in a member's column have efficiencies of their own.

`posterior` fits the model, and `bands`, `contrasts`, `draws` and `drift` use that one fit. All
intervals are model-based.
"""
