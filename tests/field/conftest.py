from tests.faults.conftest import cluster, proxy, site, site_with_standby

__all__ = ["cluster", "proxy", "site", "site_with_standby"]
