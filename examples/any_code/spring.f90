! libdescriptor cc spring.f90 -O2 -o spring && ./spring
module spring
  use iso_c_binding
  implicit none
  interface
    ! Each argument is passed by its address, so each is followed by its shadow.
    subroutine autodiff(f, x, d_x, e, d_e) bind(c, name="__enzyme_autodiff")
      import
      interface
        subroutine f(x, e) bind(c)
          import
          real(c_double) :: x(2), e
        end subroutine
      end interface
      real(c_double) :: x(2), d_x(2), e, d_e
    end subroutine
  end interface
contains
  subroutine energy(x, e) bind(c)
    real(c_double) :: x(2), e
    e = sum(x**2)
  end subroutine
end module

program main
  use spring
  implicit none
  real(c_double) :: x(2) = [3, 4], d_x(2) = 0, e, d_e = 1
  call autodiff(energy, x, d_x, e, d_e)
  print *, d_x
end program
