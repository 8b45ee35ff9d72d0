"""Reading what a model wrote: its thinking, commands, tool calls and answers."""
