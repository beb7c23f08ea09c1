from zamrobust.bounds.check.sign.cells import units_of

__all__ = ["units_of"]
