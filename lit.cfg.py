from hlo_lit.testing import configure

configure(config, lit_config, __file__)
config.name = "hlo-lit"
config.excludes |= {"build", "docs", "tests"}
