"""Results, under statsmodels' names, for estimates that zamrobust computes."""
