# test_dbt.py builds this project on the store of the fixture `shop`.
name: shop
profile: reprise
flags:
  send_anonymous_usage_stats: false
