from zamrobust.bounds.find.sign.method import RegressionSign

__all__ = ["RegressionSign"]
