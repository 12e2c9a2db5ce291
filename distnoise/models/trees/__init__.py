"""Decision trees on binned features: random forests, gradient boosting and rule lists."""
