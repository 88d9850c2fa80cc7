import pytest

from gait_jax import catalog
from gait_jax.errors import UserError
from gait_jax.model import config


@pytest.mark.parametrize("name", catalog.list_config_names())
def test_shipped_config_loads_and_starts_with_run_command(name):
    assert config.load_config(name).summary
    assert catalog.locate_config(name).read_text().startswith(f"# gait-jax run --config {name}\n")


def test_config_file_extends_base_and_overrides_index_lists(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "\ufeffextends: vstn_casia_b\nmethod: {optimizer: {rate: 1e-4}}"
    )
    loaded_config = config.load_config(tmp_path / "a.yaml", {"method.identity.convs.1.width": 7})
    assert loaded_config.method.optimizer.rate == 1e-4
    assert [(layer.width, layer.size) for layer in loaded_config.method.identity.convs] == [
        (64, 11),
        (7, 9),
    ]


def test_dataset_override_clears_published_metrics():
    assert config.load_config("stn_casia_b_cpu").published
    assert not config.load_config("stn_casia_b_cpu", {"data.name": "folders"}).published


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.stpes": 1}, "train: unknown key 'stpes'; did you mean 'steps'"),
        ({"method.optimizer.lr": 1}, "method.optimizer: unknown key 'lr'"),
        ({"train.steps": "many"}, "train.steps"),
        ({"train.STEPS": 1}, "did you mean 'steps'"),
        ({"train.people": 1}, "train.people"),
        ({"train.walks": 1}, "train.walks"),
        ({"method.name": "os"}, "must be one of: bot, capsules"),
        ({"method.identity.convs.9.width": 1}, "not a position"),
        ({"data.size": [44, 64]}, "height"),
    ],
)
def test_invalid_override_error_names_key(overrides, message):
    with pytest.raises(UserError, match=message):
        config.load_config("demo", overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: [", "YAML"),
        ("", "keys"),
        ("seed: 1\nseed: 2", "duplicate"),
        ("extends: a.yaml", "itself"),
    ],
)
def test_invalid_config_error_names_file(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"(?s)a\.yaml.*{message}"):
        config.load_config(tmp_path / "a.yaml")


def test_nested_override_keeps_other_method_defaults():
    method = config.load_config("strips_gei_casia_b_cpu", {"method.optimizer.rate": 0.5}).method
    assert (method.optimizer.rate, method.optimizer.schedule) == (0.5, "one_cycle")
