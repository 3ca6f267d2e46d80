"""The plan that the rules add up to: drawn, explored and checked, with no broker or database."""
