"""What a stack will do, by arithmetic alone: budgets, queueing formulas and rules."""
