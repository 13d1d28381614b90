! python minimise.py rosenbrock.f90
function loss(x, n)
  implicit none
  integer, intent(in) :: n
  real(8), intent(in) :: x(n)
  real(8) :: loss
  integer :: i
  loss = 0
  do i = 1, n - 1
    loss = loss + 100 * (x(i + 1) - x(i)**2)**2 + (1 - x(i))**2
  end do
end function
