"""Tables and figures that compare runs. Imports no torch."""
