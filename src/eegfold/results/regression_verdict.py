"""The sentences of a verdict that are specific to a continuous target."""

from eegfold.containers.metric_specs import METRIC_SPECS, format_level
from eegfold.containers.schema import BETWEEN_SUBJECT, WITHIN_SUBJECT
from eegfold.results.records import Headline, LevelScore

_LEVEL_MEANINGS = {
    BETWEEN_SUBJECT: "Between subjects (each subject's mean)",
    WITHIN_SUBJECT: "Within subjects (deviations from each subject's mean)",
}


def describe_conclusions(target: str, headline: Headline) -> dict[str, str]:
    """Return the clause that ends the headline's sentence, for each result of ``draw_conclusion``."""
    baseline = "the training mean"
    if headline.metric == "mae":
        baseline += f" (MAE {METRIC_SPECS['mae'].format_value(headline.chance)})"
    return {
        "none": f"from which no conclusion about {target} follows",
        "above_chance": f"which is better than predicting {baseline}",
        "significant_only": (
            f"so these data hold information about {target}, though on new data the predictions may be no "
            f"better than {baseline}"
        ),
        "below_chance": f"which is worse than predicting {baseline}",
        "unclear": f"which is not clearly better than predicting {baseline}",
    }


def format_level_scores(headline: Headline, strata: tuple[str, ...]) -> list[str]:
    """Format one sentence for each level of ``headline.level_scores``, the headline's level first."""
    levels = sorted(
        dict.fromkeys(score.level for score in headline.level_scores), key=lambda name: name != headline.level
    )
    columns = " and ".join(f"'{name}'" for name in strata if name != "subject")
    sentences = []
    for level in levels:
        meaning = _LEVEL_MEANINGS.get(level, f"Overall, {format_level(level)}")
        if columns and level == headline.level:
            meaning += f", and like the headline within each level of {columns}"
        scores = [
            _format_score(score)
            for score in headline.level_scores
            if score.level == level and (level, score.metric) != (headline.level, headline.metric)
        ]
        sentences.append(f"{meaning}: {', '.join(scores)}.")
    return sentences


def _format_score(score: LevelScore) -> str:
    spec = METRIC_SPECS[score.metric]
    if score.metric == "mae":
        detail = f"training mean {spec.format_value(score.chance)}"
    else:
        detail = f"CI {spec.format_value(score.ci_low)} to {spec.format_value(score.ci_high)}"
    return f"{spec.label} {spec.format_value(score.value)} ({detail})"
