# %%
import re, random
from collections import Counter, defaultdict
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors
random.seed(4)
words = "gpu queue kernel tensor loss batch home volume node pod grant limit".split()
docs = [" ".join(random.choices(words, k=12)) for _ in range(120)]
TOKEN = re.compile(r"\w+")
def tokens(text):
    return TOKEN.findall(text)

# %%
vectoriser = TfidfVectorizer(tokenizer=tokens, token_pattern=None)
matrix = vectoriser.fit_transform(docs)
pairs = defaultdict(lambda: Counter())
for doc in docs:
    for m in re.finditer(r"(\w+) (\w+)", doc):
        pairs[m[1]][m[2]] += 1

# %%
clusters = KMeans(3, n_init=2, random_state=0).fit(matrix)
near = NearestNeighbors(n_neighbors=3, algorithm="kd_tree").fit(matrix.toarray())
m.span(), pairs["gpu"].most_common(2), pairs["unknown"]

# %%
query = vectoriser.transform([" ".join(random.sample(words, 4))])
clusters.predict(query), near.kneighbors(query.toarray())
