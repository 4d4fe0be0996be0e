"""HTTP to the addresses that the policy names, and to no others."""
