"""From statsmodels' families and links to likelihoods."""

from typing import Any

from statsmodels.genmod.families import family as families
from statsmodels.genmod.families import links

from zamrobust.hosts.unsupported_results import NoFastRefitError
from zamrobust.models.glm.families import Binomial, Family, NegativeBinomial, PowerVariance

DISCRETE: dict[str, Family] = {
    "Logit": Binomial("logit"),
    "Probit": Binomial("probit"),
    "Poisson": PowerVariance(1, log_link=True),
}
_POWERS = {
    families.Gaussian: 0,
    families.Poisson: 1,
    families.Gamma: 2,
    families.InverseGaussian: 3,
}


def family_of(theirs: Any) -> Family:
    kind, link = type(theirs), type(theirs.link)
    # The deprecated lower-case links are subclasses that change nothing.
    name = link.__name__.lower() if link.__module__ == links.__name__ else None
    power = theirs.var_power if kind is families.Tweedie else _POWERS.get(kind)
    if kind is families.Binomial and name in ("logit", "probit", "cloglog", "loglog"):
        return Binomial(name)
    if kind is families.NegativeBinomial and name == "log":
        return NegativeBinomial(float(theirs.alpha))
    if power is not None and name == "log" and 1 <= power <= 2:
        return PowerVariance(float(power), log_link=True)
    if power in (0, 2, 3) and name and getattr(theirs.link, "power", None) == 1 - power:
        return PowerVariance(float(power), log_link=False)
    # With the pairs above, the likelihood is concave and has no boundary, so any start will do.
    raise NoFastRefitError(f"The {kind.__name__} family with the {link.__name__} link.")
