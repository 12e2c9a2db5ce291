"""Labels that are annotators' votes.

An item's votes may lie anywhere, so they are gathered in the user's own process, and the verdicts go back as a fact
with an entry for each vote. Neither may happen at sites, which accept no message that is defined in this package.
"""
