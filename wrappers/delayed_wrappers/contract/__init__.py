"""The credit-method contract as checks, for the authors of plugins."""
