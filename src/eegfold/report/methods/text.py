"""Assembly of the methods text and its reference list.

The text must be usable in a paper without editing: complete sentences in the past tense, the field's
standard terms, no option names, and only statements that are true of the run.
"""

from eegfold.report.blocks import MethodsText
from eegfold.report.methods.classifiers import describe_classifiers
from eegfold.report.methods.covariates import describe_covariates
from eegfold.report.methods.data import describe_data, describe_features
from eegfold.report.methods.inference import describe_inference, describe_software
from eegfold.report.methods.mvpa import describe_requested_analyses
from eegfold.report.methods.phrases import REFERENCES
from eegfold.report.methods.preprocessing import describe_preprocessing
from eegfold.report.methods.regression import convert_terms
from eegfold.report.methods.validation import describe_cross_validation
from eegfold.results.results import Results

_PARAGRAPH_BUILDERS = (
    describe_data,
    describe_preprocessing,
    describe_features,
    describe_classifiers,
    describe_cross_validation,
    describe_covariates,
    describe_inference,
    describe_requested_analyses,
    describe_software,
)


def build_methods_text(results: Results) -> MethodsText:
    """Build the methods text of a run.

    Parameters
    ----------
    results : Results
        The results of a run.

    Returns
    -------
    MethodsText
        The paragraphs, and the references that they cite. Only preprocessing steps that were applied, and
        models and protocols that have a score, are described.
    """
    paragraphs = [" ".join(describe(results)) for describe in _PARAGRAPH_BUILDERS]
    if results.study.is_regression:
        paragraphs = list(map(convert_terms, paragraphs))
    paragraphs = [paragraph for paragraph in paragraphs if paragraph]
    text = " ".join(paragraphs)
    return MethodsText(paragraphs, [entry for citation, entry in REFERENCES.items() if citation in text])
