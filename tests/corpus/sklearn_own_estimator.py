# %%
import joblib, numpy as np, pickle
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.datasets import make_regression
from sklearn.linear_model import SGDRegressor
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import Pipeline
class Clip(TransformerMixin, BaseEstimator):
    def __init__(self, q=0.05):
        self.q = q
    def fit(self, X, y=None):
        self.low_, self.high_ = np.quantile(X, [self.q, 1 - self.q], axis=0)
        return self
    def transform(self, X):
        return np.clip(X, self.low_, self.high_)
X, y = make_regression(300, 6, noise=3, random_state=0)
model = Pipeline([("clip", Clip()), ("sgd", SGDRegressor(random_state=0))]).fit(X, y)

# %%
model[-1].partial_fit(X[:50], y[:50])
joblib.dump(model, "model.joblib")
print(pickle.loads(pickle.dumps(model)).score(X, y))

# %%
print(cross_val_score(clone(model), X, y, cv=2, n_jobs=2))

# %%
again = joblib.load("model.joblib")
isinstance(again[0], Clip), again.predict(X[:3])
