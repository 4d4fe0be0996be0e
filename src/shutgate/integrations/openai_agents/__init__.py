"""The OpenAI Agents SDK."""

from shutgate.integrations.openai_agents.agent import guard
from shutgate.integrations.openai_agents.runs import waiting

__all__ = ["guard", "waiting"]
