select status from {{ ref('sales') }} order by amount desc limit 1
