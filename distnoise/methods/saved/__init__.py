"""Judging a new batch of rows with what an earlier scan learnt."""
