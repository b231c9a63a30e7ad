sources:
  - name: store
    schema: public
    tables:
      - name: orders
        columns:
          - name: entity_id
            data_tests: [unique, not_null]

models:
  - name: open_orders
    columns:
      - name: order_id
        data_tests:
          - unique
          - not_null
          - relationships:
              arguments:
                to: source('store', 'orders')
                field: entity_id
  - name: sales
    columns:
      - name: status
        data_tests:
          - accepted_values:
              arguments:
                values: [PAID, PENDING]
