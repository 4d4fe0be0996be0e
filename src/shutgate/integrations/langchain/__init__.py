"""LangChain agents and LangGraph tool nodes."""

from shutgate.integrations.langchain.middleware import GateMiddleware

__all__ = ["GateMiddleware"]
