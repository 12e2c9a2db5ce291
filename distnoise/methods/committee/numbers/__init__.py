"""The committee for labels with an order: numbers and grades."""
