"""The requests, models and checks that several methods use."""
