with orders as (select * from {{ source('store', 'orders') }})

select entity_id as order_id, status, amount from orders where amount > {{ var('least', 0) }}
