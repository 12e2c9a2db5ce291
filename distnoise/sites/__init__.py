"""Work across sites that may not share rows.

A site is `site.Site.handle`: bytes in, bytes out. `admission` checks what comes in, `disclosure` what
goes out, and `audit` records both. `in_process` calls it directly; `analyst`, `coordinator` and `worker`
reach it over TLS.
"""
