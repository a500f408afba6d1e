from acpgen.agent import Agent, Turn

agent = Agent("echo")


@agent.prompt
async def reply(turn: Turn) -> None:
    await turn.say(f"You said: {turn.text}")


agent.run()
