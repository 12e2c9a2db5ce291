"""Work across sites that may not share rows.

A site is `owner.site.Site.handle`: bytes in, bytes out. `guard` checks and records both. `analyst` calls it, either
in the same process or through `network`, with the certificates of `identity`.
"""
