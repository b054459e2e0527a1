# %%
vocabulary = set("a set of strings has an order that depends on the process which made it".split())
number_of = {word: i for i, word in enumerate(vocabulary)}
nodes = [[1], [2]]
depth = {id(node): i for i, node in enumerate(nodes)}

# %%
word_of = dict(enumerate(vocabulary))
all(word_of[i] == word for word, i in number_of.items())

# %%
depth[id(nodes[1])]

# %%
del vocabulary, number_of, word_of
