"""The fits that zamrobust makes itself, from a formula or from estimating equations.

Each module ending in `_fits` holds one kind of estimator, and returns a `Host` for `api/` to wrap.
"""
