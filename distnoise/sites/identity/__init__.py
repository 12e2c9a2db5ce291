"""Certificates: each party's kit, and the authority that issues them."""
