import numpy as np
import pytest

from tensorfuzz import ConfigError, fuzz
from tensorfuzz.testing import check_plugin

SEEDS = {"use": "spheres", "dimensions": 40}
MUTATORS = {"noise": {"enabled": False}, "along-sphere": {}}


def ellipsoid(stretch):
    """Right everywhere on the spheres, unless the first axis is stretched by more than 1.15."""

    def model(point):
        radius = np.linalg.norm(point * np.r_[stretch, np.ones(39)], axis=1)
        return {"logits": np.stack([1.15 - radius, radius - 1.15], axis=1)}

    return model


def search(model, **settings):
    pipeline = {"search": "paper", "sampler": "promising", "mutators": MUTATORS}
    return fuzz(model, SEEDS, objectives=["wrong-sphere"], executions=20_000, **pipeline | settings)


def test_they_keep_the_rules():
    check_plugin(SEEDS)
    for name in ("along-sphere", "wrong-sphere"):
        check_plugin(name, model=ellipsoid(1.2), seeds=SEEDS)


def test_every_point_stays_on_a_sphere_and_a_true_error_is_found():
    radii = []

    def model(point):
        radii.extend(np.linalg.norm(point, axis=1) if len(point) > 1 else ())
        return ellipsoid(1.2)(point)

    (finding,) = search(model).findings
    assert set(np.round(np.float64(radii), 5)) == {1, 1.3}
    assert finding.group == "inner"
    assert np.linalg.norm(finding.inputs["point"]) == pytest.approx(1, abs=1e-5)
    assert abs(finding.inputs["point"][0]) > np.sqrt((1.15**2 - 1) / (1.2**2 - 1))


def test_points_off_the_spheres_are_no_errors():
    assert search(ellipsoid(1.1), mutators=None).clean


def test_a_model_of_unknown_width_needs_dimensions():
    with pytest.raises(ConfigError, match="Set `dimensions`"):
        fuzz(ellipsoid(1), "spheres")
