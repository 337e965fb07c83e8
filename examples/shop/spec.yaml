input:
  path: logs/views
  filter: agent not ilike '%bot%'
  derive:
    hour: hour(time)
    log_price: ln(product.price)

lookups:                                # the product on the page, as the catalogue had it just before the view
  product: {path: logs/catalogue.csv, key: {page: item}, as_of: since}

columns:
  mdp_id: user
  sequence_number: time
  timestamp: time
  state_features: [hour, log_price, product.category, agent]
  action: shown
  action_probability: propensity
  keep: [user, request]

actions: {slate: true}

episodes:
  cut: {gap: 30m}                       # a user's session is an episode
  idle_timeout: 1h                      # for builds with --date

rewards:
  - path: logs/clicks
    key: request
    window: 10m
    columns: {reward: 0.05}
  - path: logs/orders
    key: request
    window: 6h
    filter: status = 'paid'
    derive: {revenue: price * quantity}
    columns: {reward: revenue, event_id: order}

features:
  method: standard
  ids: {seen: {length: 5}}              # the last five pages, for an embedding

splits: {by: user, fractions: {train: 0.9, valid: 0.1}}
output: {path: dataset, tables: [transitions, episodes]}
