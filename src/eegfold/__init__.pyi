from .api.compare import compare as compare
from .api.inspection import inspect as inspect
from .api.live import live as live
from .api.loading import load as load
from .api.predict import predict as predict
from .api.registration import register_feature as register_feature
from .api.registration import register_model as register_model
from .api.registration import register_network as register_network
from .api.run import run as run
from .api.train import train as train
from .containers.windows import Windows as Windows
from .datasets.simulation import Simulation as Simulation
from .diagnostics.external_splits import audit as audit
from .features.transformer import FeatureTransformer as FeatureTransformer
from .model_selection.splitter import Splitter as Splitter
from .persistence.model_file import load_model as load_model
from .results.results import Results as Results
from .results.storage import load_results as load_results
from .utils.errors import InputError as InputError

__version__: str
