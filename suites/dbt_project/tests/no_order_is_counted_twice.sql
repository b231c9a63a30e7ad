select * from {{ ref('order_count') }} where orders < (select sum(orders) from {{ ref('sales') }})
