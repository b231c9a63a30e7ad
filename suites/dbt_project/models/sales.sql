{{ config(materialized='materialized_view') }}

select status, count(*) as orders, sum(amount) as amount from {{ ref('open_orders') }} group by status
