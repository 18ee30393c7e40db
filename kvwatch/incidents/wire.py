from kvwatch.base.envelope import seal as seal  # SHIM
from kvwatch.base.envelope import unseal as unseal  # SHIM
