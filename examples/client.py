from acpgen.client.blocking import connect

with connect(["acpgen", "demo"]) as agent:
    session = agent.new_session()
    print(session.prompt("Hello").text)
