"""The specification of a model named ``braindecode:...``. Making one reads no file and imports no PyTorch.

A network takes the training parameters of ``dnn`` and the arguments of its class, as in
``models.params.braindecode:EEGNet.drop_prob``; a name with a dot needs double quotes there. Signals are
scaled as for ``eegnet``. A network that does not fit the windows is refused before any samples are read.

In ``braindecode:CBraMod@braindecode/cbramod-pretrained``, the frozen encoder's embeddings are averaged
over time per channel, cached, and classified by logistic regression (``C``). Fine-tuning adds a linear
head, with a learning rate of 0.0001, at most 50 epochs and a patience of 10. A checkpoint is
``config.json`` and ``model.safetensors``; pickled weights and remote code are never loaded. A saved model
contains the weights. The audit's artifact controls use ``lda``, as an encoder may not accept their
channels.

**The published weights are untested**: the tests use small random checkpoints. These classes get windows
of at least 1 s at 200 Hz, and a finding states the seconds and channels that are used:

- ``CBraMod``: whole seconds of all channels, in units of 100 µV. Pretrained on TUH.
- ``LaBraM``: likewise, up to the checkpoint's length, of the channels with its 10-10 names. Pretrained on
  PhysioNet motor imagery, SEED, SEED-IV, BI2015a and TUH.
- ``REVE``: 1 s patches, 0.9 s apart, z-scored per window (per recording in its paper), of the channels in
  its position bank, which braindecode downloads on first use. Pretrained on TUH and 26 of MOABB's data
  sets.

Any other class gets the rate, length and channels of its ``config.json``, in µV. The warning
``pretraining_overlap`` says that the weights have seen this data set. The lists above may be incomplete,
and a data set is recognised only by its reader, file names or montage, so the absence of the warning
proves nothing.
"""

import re
from functools import partial

from eegfold.estimators.specification import ModelSpec
from eegfold.transfer.signals import align_signals

BRAINDECODE_PREFIX = "braindecode:"
NAME_FORMS = {
    "braindecode:CLASS": "an architecture of braindecode, such as ShallowFBCSPNet, trained from scratch",
    "braindecode:CLASS@CHECKPOINT": "a frozen encoder from a hub ID or a directory, with a linear probe",
    "braindecode:CLASS@CHECKPOINT+finetune": "that encoder, fine-tuned",
}
FOUNDATION_MODELS = ("cbramod", "labram", "reve")
"""The classes, in lower case, whose expected input eegfold knows."""

_NAME_PATTERN = re.compile(
    rf"{BRAINDECODE_PREFIX}(?P<class_name>\w+)(@(?P<location>.+?)(?P<finetune>\+finetune)?)?",
    flags=re.IGNORECASE,
)
_FINE_TUNING_PARAMS = {"learning_rate": 1e-4, "max_epochs": 50, "patience": 10}


def make_braindecode_spec(name: str) -> ModelSpec | None:
    """Make the specification of the model ``name``, or return None if it has none of ``NAME_FORMS``."""
    match = _NAME_PATTERN.fullmatch(name)
    if match is None:
        return None
    from eegfold.estimators.braindecode.checkpoint import Checkpoint
    from eegfold.estimators.braindecode.classifiers import (
        BraindecodeClassifier,
        FrozenEncoder,
        LinearProbe,
        align_microvolt_signals,
    )
    from eegfold.estimators.neural.registry import get_external_network_params

    class_name = match["class_name"]
    checkpoint = Checkpoint.from_location(match["location"]) if match["location"] else None
    is_encoder = checkpoint is not None or class_name.lower() in FOUNDATION_MODELS
    make_spec = partial(
        ModelSpec,
        name,
        registry_name=name,
        input_type="signals",
        optional_dependency=("braindecode", "braindecode"),
        checkpoint=checkpoint,
        has_fixed_channels=is_encoder,
    )
    summary = f"braindecode's {class_name}"
    if checkpoint and not match["finetune"]:
        return make_spec(
            f"{summary} as a frozen pretrained encoder, whose output for each channel was averaged over time "
            "and classified by logistic regression",
            LinearProbe(),
            transform_signals=FrozenEncoder(class_name, checkpoint),
            relative_cost=5,
        )
    return make_spec(
        f"{summary}, {'fine-tuned from pretrained weights' if checkpoint else 'trained from scratch'}",
        BraindecodeClassifier(class_name=class_name, checkpoint=checkpoint),
        params=_FINE_TUNING_PARAMS if checkpoint else {},
        get_adaptive_params=partial(get_external_network_params, is_signals=True),
        transform_signals=align_microvolt_signals if is_encoder else align_signals,
        uses_early_stopping=True,
        relative_cost=3000 if is_encoder else 150,
    )


def replace_checkpoint(name: str, location: str) -> str:
    """Return the model name ``name``, which must have a checkpoint, with another ``location``."""
    match = _NAME_PATTERN.fullmatch(name)
    assert match is not None
    return name[: match.start("location")] + location + name[match.end("location") :]
