# %%
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import register_line_magic
from IPython.display import Markdown, display
InteractiveShell.ast_node_interactivity = "all"
%precision 3
@register_line_magic
def shout(line):
    return line.upper()

# %%
%%capture captured
import xml.etree.ElementTree
tree = xml.etree.ElementTree.fromstring("<a><b n='1'/></a>")
print("quiet")

# %%
listing = !echo one; echo two
child = tree[0]
1 / 3
%shout hello

# %%
child.set("n", "2")
display(Markdown(f"**{listing.s}** {captured.stdout}"))
xml.etree.ElementTree.tostring(tree)
_
