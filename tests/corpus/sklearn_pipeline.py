# %%
import numpy as np, pandas as pd, sklearn
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
sklearn.set_config(transform_output="pandas", display="text")
np.random.seed(0)
X, y = load_wine(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y)

# %%
columns = ColumnTransformer([("log", FunctionTransformer(lambda d: np.log1p(d)), ["proline"])], remainder=StandardScaler())
search = GridSearchCV(make_pipeline(columns, RandomForestClassifier(10)), {"randomforestclassifier__max_depth": [2, 4]}, cv=3)
search.fit(X_train, y_train)

# %%
print(search.best_params_, search.score(X_test, y_test))
search.best_estimator_[0].transform(X_test).head(2)

# %%
print(sklearn.metrics.classification_report(y_test, search.fit(X_train, y_train).predict(X_test)))
