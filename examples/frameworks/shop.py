"""What the four examples share. Run them from this folder, with a model's name and its provider's key set."""

TASK = "Order ord_7 arrived broken. Look it up and refund it in full."
NAMES = {"lookup_order": "refund.lookup", "create_refund": "refund.create"}


def lookup_order(order_id: str) -> str:
    """Finds an order."""
    return f"{order_id}: one lamp, 150 USD"


def create_refund(order_id: str, amount: float) -> str:
    """Refunds an order."""
    print(f"Refunded {amount} for {order_id}")
    return "refunded"


def delete_customer(email: str) -> str:
    """Erases a customer. The policy has no grant for this."""
    return "erased"


TOOLS = [lookup_order, create_refund, delete_customer]


def wait_for(approval_id: str) -> None:
    input(f"In another terminal, run `shutgate approve {approval_id}`. Then press Enter here.")
