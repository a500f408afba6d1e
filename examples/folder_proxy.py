import sys

from acpgen.proxy import Proxy

proxy = Proxy(sys.argv[2:])  # python folder_proxy.py FOLDER AGENT_COMMAND...


@proxy.on_edit
def guard(edit):
    if not edit.is_inside(sys.argv[1]):
        edit.refuse(f"Only files in {sys.argv[1]} may be edited")


proxy.run()
