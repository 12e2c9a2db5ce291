"""The default method: several kinds of model vote, and a noise model weighs their votes."""
